from typing import Any

from typing_extensions import disjoint_base

def decode(data: bytes | bytearray) -> Any: ...

@disjoint_base
class Reader: ...
