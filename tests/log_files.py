"""Writes small files in the formats of spreadsheets, Simulink and PX4."""

import datetime
import struct
import warnings
import zipfile

import numpy as np

with warnings.catch_warnings(action="ignore"):  # It sets an option that pandas has deprecated.
    import matio

_SHEETS = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
_RELATIONS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
_PACKAGE = "http://schemas.openxmlformats.org/package/2006/relationships"
_DAY = datetime.timedelta(days=1)


def _cell(place, value):
    if isinstance(value, str):
        return f'<c r="{place}" t="inlineStr"><is><t>{value}</t></is></c>' if value else ""
    style = 0
    if isinstance(value, datetime.datetime):
        style, value = 1, (value - datetime.datetime(1899, 12, 30)) / _DAY
    elif isinstance(value, datetime.time):
        style, value = 2, (3600 * value.hour + 60 * value.minute + value.second) / 86_400
    elif isinstance(value, datetime.timedelta):
        style, value = 3, value / _DAY
    return f'<c r="{place}" s="{style}"><v>{value}</v></c>'


def write_xlsx(path, **sheets):
    """Each sheet is a list of rows."""
    names = links = ""
    with zipfile.ZipFile(path, "w") as book:
        for number, (name, rows) in enumerate(sheets.items(), 1):
            names += f'<sheet name="{name}" sheetId="{number}" r:id="s{number}"/>'
            target = f'Type="{_RELATIONS}/worksheet" Target="worksheets/{number}.xml"'
            links += f'<Relationship Id="s{number}" {target}/>'
            data = ""
            for line, row in enumerate(rows, 1):
                cells = (_cell(f"{chr(65 + k)}{line}", value) for k, value in enumerate(row))
                data += f'<row r="{line}">{"".join(cells)}</row>'
            sheet = f'<worksheet xmlns="{_SHEETS}"><sheetData>{data}</sheetData></worksheet>'
            book.writestr(f"xl/worksheets/{number}.xml", sheet)
        formats = "".join(f'<xf numFmtId="{code}"/>' for code in (0, 22, 21, 46))
        main = f'<Relationship Id="b" Type="{_RELATIONS}/officeDocument" Target="xl/workbook.xml"/>'
        spaces = f'xmlns="{_SHEETS}" xmlns:r="{_RELATIONS}"'
        for name, text in {
            "_rels/.rels": f'<Relationships xmlns="{_PACKAGE}">{main}</Relationships>',
            "xl/_rels/workbook.xml.rels": f"<Relationships>{links}</Relationships>",
            "xl/styles.xml": f"<styleSheet><cellXfs>{formats}</cellXfs></styleSheet>",
            "xl/workbook.xml": f"<workbook {spaces}><sheets>{names}</sheets></workbook>",
        }.items():
            book.writestr(name, text)
    return path


def write_ulog(path, start, **topics):
    """Each topic is its microseconds since boot, and rows for its field `xyz`."""

    def message(kind, body):
        return struct.pack("<HB", len(body), ord(kind)) + body

    data = b"ULog\x01\x12\x35\x01" + struct.pack("<Q", start)
    for name, (_, rows) in topics.items():
        data += message("F", f"{name}:uint64_t timestamp;double[{len(rows[0])}] xyz;".encode())
    for number, (name, (stamps, rows)) in enumerate(topics.items()):
        data += message("A", struct.pack("<BH", 0, number) + name.encode())
        for stamp, row in zip(stamps, rows, strict=True):
            data += message("D", struct.pack(f"<HQ{len(row)}d", number, stamp, *row))
    path.write_bytes(data)
    return path


def write_mat(path, variables, version="v7.3"):
    with warnings.catch_warnings(action="ignore"):
        matio.save_to_mat(path, variables, version=version)


def matlab_object(kind, **properties):
    return matio.utils.MatlabOpaque(properties, kind)


def structure(**fields):
    value = np.empty((1, 1), [(name, object) for name in fields])
    value[0, 0] = tuple(fields.values())
    return value


def timeseries(data, name="", units="seconds", **clock):
    """`clock` is `Time_`, or for even steps `Start_`, `Increment_` and `Length`."""
    clock = {key: np.atleast_2d(np.asarray(value, float)).T for key, value in clock.items()}
    info = matlab_object("tsdata.timemetadata", Units=np.array([units]), **clock)
    return matlab_object("timeseries", Name=np.array([name]), TimeInfo=info, Data_=data)


def dataset(*elements):
    cell = np.array([elements], object)
    kind = "Simulink.SimulationData.Storage.RamDatasetStorage"
    storage = matlab_object(kind, any=structure(Elements=cell))
    return matlab_object("Simulink.SimulationData.Dataset", any=structure(Storage=storage))
