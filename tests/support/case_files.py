"""Cases written in each format, by the libraries that people's tools use."""

import csv
import json

import openpyxl
import yaml

from noslip.datasets.dataset import load_dataset

SUFFIXES = [".jsonl", ".json", ".yaml", ".csv", ".tsv", ".xlsx"]


def write_cases(path, rows):
    names = list(dict.fromkeys(name for row in rows for name in row))
    grid = [names] + [[_cell(row.get(name)) for name in names] for row in rows]
    if path.suffix == ".jsonl":
        path.write_bytes("".join(json.dumps(row) + "\n" for row in rows).encode())
    elif path.suffix == ".json":
        path.write_bytes(json.dumps(rows, indent=2).encode())
    elif path.suffix == ".yaml":
        quoted = yaml.safe_dump(rows, sort_keys=False, default_style='"')
        path.write_bytes(quoted.encode())
    elif path.suffix == ".xlsx":
        write_workbook(path, Cases=grid)
    else:
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter="\t" if path.suffix == ".tsv" else ",").writerows(grid)
    return path


def write_workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, grid in sheets.items():
        sheet = book.create_sheet(title)
        for cells in grid:
            sheet.append(cells)
        for cell in (cell for cells in sheet for cell in cells if isinstance(cell.value, str)):
            cell.data_type = "s"
    book.save(path)
    return book


def _cell(value):
    return json.dumps(value) if isinstance(value, dict | list | bool) else value


def load(path):
    return load_dataset(path.name, path.parent)


def ruler(path):
    dataset = load(path)
    return dict(zip(dataset.ids, dataset.hashes, strict=True))
