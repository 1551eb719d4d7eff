"""The column types of NumPy, pandas, polars and Arrow, as plain data and back."""

import re
from contextlib import suppress
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from treecore._core.tables._spelling import pack, unpack

# One of `_FIELDS`, and then its fields.
Spec = tuple[Any, ...]

_FIELDS: dict[str, tuple[type, ...]] = {
    "named": (str,),
    "datetime": (str, str),  # unit and zone
    "duration": (str,),
    "decimal": (int, int, int),  # precision, scale and bits
    "binary": (int,),
    "string": (str, bool),  # storage, and whether NaN marks a missing cell
    "sparse": (str, str, str, str),  # the values' type and the packed fill value
}
_NUMPY = re.compile(r"[<>|=]?([biufUSO]\d{0,7}|[mM]8(\[\w+\])?|T)")
_POLARS = re.compile(r"(U?Int|Float)\d+|Boolean|String|Binary|Categorical|Date|Time|Null|Object")


def is_spec(spec: Any) -> bool:
    is_named = type(spec) is tuple and spec and type(spec[0]) is str
    return bool(is_named) and tuple(map(type, spec[1:])) == _FIELDS.get(spec[0])


def describe_numpy(dtype: Any) -> Spec:
    return "named", "T" if dtype.kind == "T" else dtype.str if dtype.kind != "V" else "O"


def numpy_dtype(_: Any, /, form: str, *fields: Any) -> Any:
    if form != "named" or not _NUMPY.fullmatch(fields[0]):
        raise ValueError(f"NumPy has no type {fields!r:.80}")
    return np.dtype(fields[0])


def describe_pandas(dtype: Any) -> Spec:
    pd = nw.dependencies.get_pandas()
    if isinstance(dtype, pd.StringDtype):
        return "string", dtype.storage, dtype.na_value is not pd.NA
    if isinstance(dtype, pd.SparseDtype):
        fill = np.nan if pd.isna(dtype.fill_value) else dtype.fill_value
        return "sparse", str(dtype.subtype), *pack(fill)
    if str(dtype) == "string[pyarrow]":  # pandas takes this name for its own type of text.
        return "named", "utf8[pyarrow]"
    with suppress(TypeError):
        pd.api.types.pandas_dtype(str(dtype))
        return "named", str(dtype)
    # Some zones, such as dateutil's, have no name to find them by.
    return ("datetime", dtype.unit, "UTC") if hasattr(dtype, "tz") else ("named", "object")


def pandas_dtype(pd: Any, /, form: str, *fields: Any) -> Any:
    if form == "string":
        with suppress(ImportError):  # Text needs no Arrow.
            return pd.StringDtype(fields[0], *[np.nan] * fields[1])
        return pd.StringDtype("python", *[np.nan] * fields[1])
    if form == "sparse":
        return pd.SparseDtype(fields[0], unpack(*fields[1:]))
    return {"named": pd.api.types.pandas_dtype, "datetime": pd.DatetimeTZDtype}[form](*fields)


def describe_polars(dtype: Any) -> Spec:
    name = dtype.base_type().__name__
    if name == "Datetime":
        return "datetime", dtype.time_unit, dtype.time_zone or ""
    if name == "Duration":
        return "duration", dtype.time_unit
    if name == "Decimal":
        return "decimal", dtype.precision or 38, dtype.scale, 128
    return "named", name if _POLARS.fullmatch(name) else "Null"


def polars_dtype(pl: Any, /, form: str, *fields: Any) -> Any:
    if form == "named" and _POLARS.fullmatch(fields[0]):
        return vars(pl)[fields[0]]()
    if form == "datetime":
        return pl.Datetime(fields[0], fields[1] or None)
    return {"duration": pl.Duration, "decimal": pl.Decimal}[form](*fields[:2])


def describe_arrow(dtype: Any) -> Spec:
    pa = nw.dependencies.get_pyarrow()
    if pa.types.is_timestamp(dtype):
        return "datetime", dtype.unit, dtype.tz or ""
    if pa.types.is_decimal(dtype):
        return "decimal", dtype.precision, dtype.scale, dtype.bit_width
    if pa.types.is_fixed_size_binary(dtype):
        return "binary", dtype.byte_width
    with suppress(ValueError):
        arrow_dtype(pa, "named", str(dtype))
        return "named", str(dtype)
    return describe_arrow(getattr(dtype, "storage_type", pa.null()))


def arrow_dtype(pa: Any, /, form: str, *fields: Any) -> Any:
    if form == "datetime":
        return pa.timestamp(fields[0], fields[1] or None)
    if form == "decimal":
        return vars(pa)[f"decimal{fields[2]}"](*fields[:2])
    if fields == ("extension<arrow.uuid>",):
        return pa.uuid()
    return {"named": pa.type_for_alias, "binary": pa.binary}[form](*fields)
