"""Sends a file to the reader for its format."""

import csv
import zipfile
from collections.abc import Iterator
from typing import IO

import pyarrow as pa

from policyline.rllib_core.errors import InputError
from policyline.rllib_core.offline.config import DataConfig
from policyline.rllib_core.offline.files import KNOWN, Source, format_of, is_hidden, natural_order, reaching
from policyline.rllib_core.offline.readers import minari, rllib
from policyline.rllib_core.offline.readers.delimited import read_delimited
from policyline.rllib_core.offline.readers.json_lines import read_json_lines
from policyline.rllib_core.offline.readers.parquet import open_parquet, read_parquet
from policyline.rllib_core.offline.sheet import Sheet

TEXT_READERS = {"csv": read_delimited, "json": read_json_lines}


def read_sheets(source: Source, config: DataConfig) -> Iterator[Sheet]:
    """The rows of one file."""
    with reaching(source.name):
        try:
            for sheet in _dispatch(source, config):
                yield rllib.tidy(sheet, config)
        except UnicodeError as error:
            raise InputError(f"{source.name} is not UTF-8 text; save it as UTF-8") from error
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, csv.Error) as error:
            raise InputError(f"{source.name}: {error}") from error


def _dispatch(source: Source, config: DataConfig) -> Iterator[Sheet]:
    kind = format_of(source.name)
    if kind == "minari":
        yield from minari.read_minari(source)
        return
    with source.open() as file:
        if kind == "zip":
            yield from _read_archive(source.name, file, config)
        elif kind == "parquet":
            parquet = open_parquet(source.name, file)
            if minari.is_episode_file(source, parquet.schema_arrow.names):
                yield from minari.read_minari(source, parquet.read())
            else:
                yield from read_parquet(source.name, parquet, config)
        else:
            yield from TEXT_READERS[str(kind)](source.name, file, config)


def _read_archive(name: str, file: IO[bytes], config: DataConfig) -> Iterator[Sheet]:
    """Streams the logs in a zip. Nothing is extracted to disk."""
    with zipfile.ZipFile(file) as archive:
        members = [m for m in sorted(archive.namelist(), key=natural_order) if format_of(m) and not is_hidden(m)]
        if not members:
            raise InputError(f"{name} holds no logs: {KNOWN}")
        for member in members:
            kind, inner = format_of(member), f"{name}/{member}"
            if archive.getinfo(member).flag_bits & 1:
                raise InputError(f"{inner} is encrypted; unzip it first")
            with archive.open(member) as content:
                if kind == "parquet":
                    yield from read_parquet(inner, open_parquet(inner, content), config)
                elif kind in TEXT_READERS:
                    yield from TEXT_READERS[kind](inner, content, config)
                else:
                    raise InputError(f"{inner} cannot be read inside an archive; unzip it first")
