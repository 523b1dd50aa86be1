"""The drawing of the diagram in the live window. Drag to pan, scroll to zoom, click a block."""

from __future__ import annotations

from PySide6 import QtCore, QtGui, QtSvg, QtSvgWidgets, QtWidgets

from ...engine import Diagram, DiagramError
from ..drawing import picture_of
from ..drawing.shapes import Box


class Sketch(QtWidgets.QGraphicsView):
    clicked = QtCore.Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self.boxes: dict[str, Box] = {}
        self._scene = QtWidgets.QGraphicsScene(self)
        self._pressed = QtCore.QPoint()
        self._fits = True
        self.setScene(self._scene)
        self.setFrameShape(QtWidgets.QFrame.Shape.NoFrame)
        self.setDragMode(self.DragMode.ScrollHandDrag)
        self.setTransformationAnchor(self.ViewportAnchor.AnchorUnderMouse)
        self.setRenderHint(QtGui.QPainter.RenderHint.Antialiasing)
        self.setToolTip("Click a block to see its outputs. Scroll to zoom, and drag to pan.")

    def show_diagram(self, diagram: Diagram, opened: bool) -> None:
        self._scene.clear()
        self._mark = self._scene.addRect(0, 0, 0, 0, QtGui.QPen(QtGui.QColor("#f59f00"), 4))
        self._mark.setZValue(1)
        try:
            picture = picture_of(diagram, opened)
        except DiagramError as error:
            self.boxes = {}
            self._scene.addSimpleText(str(error))
        else:
            self.boxes, item = picture.boxes, QtSvgWidgets.QGraphicsSvgItem()
            self._renderer = QtSvg.QSvgRenderer(QtCore.QByteArray(picture.svg().encode()))
            item.setSharedRenderer(self._renderer)
            self._scene.addItem(item)
        self._scene.setSceneRect(self._scene.itemsBoundingRect())
        self._fits = True
        self._fit()

    def mark(self, block: str) -> None:
        self._mark.setVisible(block in self.boxes)
        if block in self.boxes:
            self._mark.setRect(QtCore.QRectF(*self.boxes[block]).adjusted(-4, -4, 4, 4))

    def _fit(self) -> None:
        if self._fits:
            whole, room = self.sceneRect(), self.maximumViewportSize()
            scale = min(
                (room.width() - 4) / whole.width(), (room.height() - 4) / whole.height(), 1.2
            )
            self.setTransform(QtGui.QTransform.fromScale(scale, scale))

    def resizeEvent(self, event: QtGui.QResizeEvent) -> None:
        super().resizeEvent(event)
        self._fit()

    def wheelEvent(self, event: QtGui.QWheelEvent) -> None:
        self._fits = False
        factor = 1.0015 ** event.angleDelta().y()
        self.scale(factor, factor)

    def mousePressEvent(self, event: QtGui.QMouseEvent) -> None:
        self._pressed = event.position().toPoint()
        super().mousePressEvent(event)

    def mouseReleaseEvent(self, event: QtGui.QMouseEvent) -> None:
        super().mouseReleaseEvent(event)
        position = event.position().toPoint()
        if (position - self._pressed).manhattanLength() < 5:
            point = self.mapToScene(position)
            hits = [name for name, box in self.boxes.items() if QtCore.QRectF(*box).contains(point)]
            if hits:
                self.clicked.emit(hits[-1])
