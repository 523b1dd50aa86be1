"""Reinforcement learning: a diagram as an environment, and DDPG."""
