"""Parquet: one file, or a folder of partitions."""

from pathlib import Path

import pyarrow as pa
import pyarrow.dataset

from pptpp.errors import Error
from pptpp.events.read.formats.files import check_size
from pptpp.events.values.table import HEAD_ROWS, Table, distinct


def read(path: Path) -> Table:
    """The rows of the file, or of all files in the folder in order of name."""
    try:
        dataset = pyarrow.dataset.dataset(path, format="parquet", partitioning="hive")
        groups = [group for part in dataset.get_fragments() for group in part.row_groups]
        check_size(sum(group.total_byte_size for group in groups))
        head = dataset.head(HEAD_ROWS)
    except (pa.ArrowException, OSError) as fault:
        raise unreadable(fault) from None
    if not head.num_columns:
        raise Error("the folder holds no Parquet files.")
    stored = dict(zip(distinct(head.column_names), head.column_names, strict=True))

    def load(names: list[str]) -> pa.Table:
        try:
            return dataset.to_table([stored[name] for name in names]).rename_columns(names)
        except (pa.ArrowException, OSError) as fault:
            raise unreadable(fault) from None

    return Table(head.rename_columns(list(stored)), load, lambda row: f"row {row + 1}")


def unreadable(fault: Exception) -> Error:
    """The error for a fault that Arrow met in reading."""
    return Error(f"it is not Parquet, or is cut short or damaged ({str(fault).strip()}).")
