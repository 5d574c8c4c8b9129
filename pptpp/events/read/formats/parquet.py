"""Parquet: one file, or a folder of partitions."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
from pyarrow.fs import FileSelector, LocalFileSystem

from pptpp.errors import Error
from pptpp.events.read.formats.arrow import restored
from pptpp.events.read.formats.files import File
from pptpp.events.read.limits import check_expansion, check_size
from pptpp.events.values.table import HEAD_ROWS, Table, distinct, is_text

_VERSIONED = {"_delta_log": "Delta", "metadata/*.metadata.json": "Iceberg", ".hoodie": "Hudi"}


def read(file: File) -> Table:
    """The rows of the file, or of all files in the folder."""
    if file.compressed:
        raise Error("Parquet is read in place, and is compressed already. Unpack it first.")
    with parquet_faults():
        dataset = dataset_at(file.path)
        groups = [group for part in dataset.get_fragments() for group in part.row_groups]
        check_size(sum(group.total_byte_size for group in groups))
        stored = sum(Path(name).stat().st_size for name in dataset.files)
        schema = dataset.schema
        # One long text that every row repeats is tiny until it is decoded, so is measured first.
        if repeated := _repeated_text(groups, schema):
            dataset = dataset_at(file.path, repeated)
    fields = dict(zip(distinct(schema.names), schema, strict=True))

    def scan(names: list[str], rows: int | None = None) -> pa.Table:
        with parquet_faults():
            scanner = dataset.scanner([fields[name].name for name in names], batch_readahead=2)
            size, batches = 0, []
            for batch in scanner.to_batches() if rows is None else scanner.head(rows).to_batches():
                size += sum(map(_decoded_size, batch.columns))
                check_expansion(size, stored)
                batches.append(batch)
        return pa.Table.from_batches(batches, scanner.projected_schema).rename_columns(names)

    def load_as(types: dict[str, pa.DataType], rows: int | None = None) -> pa.Table:
        columns = {}
        for name, column in zip(types, scan(list(types), rows).columns, strict=True):
            decoded = column if column.type == types[name] else column.cast(fields[name].type)
            columns[name] = restored(decoded, fields[name], schema)
        return pa.table(columns)

    def load(names: list[str], rows: int | None = None) -> pa.Table:
        return load_as({name: fields[name].type for name in names}, rows)

    return Table(load(list(fields), HEAD_ROWS), load, lambda row: f"row {row + 1}", load_as=load_as)


def dataset_at(path: Path, encoded: Sequence[str] = ()) -> ds.FileSystemDataset:
    """The files at `path` in order of name, with part.2 before part.10, under types that fit all.

    A folder called `name=value` gives its files a column of that text. The columns `encoded` are
    read as dictionaries.
    """
    path = path.resolve()
    form, system = ds.ParquetFileFormat(dictionary_columns=encoded), LocalFileSystem()
    parts = []
    variants: dict[str, dict[str, pa.Field]] = {}
    for file in _files_in(path) if path.is_dir() else [path]:
        keys = dict(_key(folder) for folder in file.relative_to(path).parts[:-1] if "=" in folder)
        known = ds.scalar(True)
        for name, value in keys.items():
            known &= ds.field(name).is_null() if value is None else ds.field(name) == value
        parts.append(part := form.make_fragment(file.as_posix(), system, known))
        own = [field for field in part.physical_schema if field.name not in keys]
        for field in (*own, *(pa.field(name, pa.string()) for name in keys)):
            variants.setdefault(field.name, {})[str(field.type)] = field.with_nullable(True)
    size = sum(group.total_byte_size for part in parts for group in part.row_groups)
    check_expansion(size, sum(Path(part.path).stat().st_size for part in parts))
    fields = [_widest(list(found.values())) for found in variants.values()]
    schema = pa.schema(fields, parts[0].physical_schema.metadata)
    return ds.FileSystemDataset(parts, schema, form, system)


@contextmanager
def parquet_faults() -> Iterator[None]:
    """Turn a fault that Arrow meets in reading into an `Error`."""
    try:
        yield
    except MemoryError:
        raise
    except (pa.ArrowException, OSError) as fault:
        problem = str(fault).strip()
        raise Error(f"it is not Parquet, or is cut short or damaged ({problem}).") from None


def _files_in(folder: Path) -> list[Path]:
    """The data files. Writers begin the names of their own records with "_" or "."."""
    root = next(place for place in (folder, *folder.parents) if "=" not in place.name)
    for record, kind in _VERSIONED.items():
        if any(root.glob(record)):
            raise Error(
                f"it is a table of {kind}, whose folder also holds rows that were removed. Read it "
                "with a library that knows the format, such as DuckDB, and pass the result."
            )
    files = [
        Path(entry.path)
        for entry in LocalFileSystem().get_file_info(FileSelector(str(folder), recursive=True))
        if entry.is_file
        and not any(p.startswith(("_", ".")) for p in Path(entry.path).relative_to(folder).parts)
    ]
    if not files:
        raise Error("the folder holds no Parquet files.")
    return sorted(files, key=lambda f: (re.sub(r"\d+", lambda n: n[0].zfill(30), str(f)), f))


def _key(folder: str) -> tuple[str, str | None]:
    name, _, value = folder.partition("=")
    return unquote(name), None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)


def _widest(fields: list[pa.Field]) -> pa.Field:
    """A field that holds the values of each of `fields`: text, if no other type does."""
    try:
        return pa.unify_schemas([pa.schema([f]) for f in fields], promote_options="permissive")[0]
    except pa.ArrowException:
        return pa.field(fields[0].name, pa.string())


def _repeated_text(groups: list[Any], schema: pa.Schema) -> list[str]:
    """The columns of text that some row group stores as indices into a dictionary."""
    texts = {field.name for field in schema if field.type in (pa.string(), pa.large_string())}
    chunks = (g.metadata.column(at) for g in groups for at in range(g.metadata.num_columns))
    return sorted({c.path_in_schema for c in chunks if c.path_in_schema in texts and _indexed(c)})


def _indexed(chunk: Any) -> bool:
    """A writer gives up its dictionary for short values that seldom repeat, such as times."""
    known = chunk.is_stats_set and chunk.statistics.has_min_max
    short = known and len(str(chunk.statistics.min)) + len(str(chunk.statistics.max)) < 100
    written_out = short and chunk.total_uncompressed_size > 4 * chunk.num_values
    return chunk.has_dictionary_page and not written_out


def _decoded_size(column: pa.Array) -> int:
    if pa.types.is_dictionary(column.type) and is_text(column.dictionary):
        lengths = pc.binary_length(column.dictionary)
        longest = pc.max(lengths).as_py() or 0
        if longest < 64:
            return longest * len(column)
        return pc.sum(lengths.take(column.indices)).as_py() or 0
    return column.nbytes
