from typing_extensions import disjoint_base

from treecore._ext.cart._grower import Grower

@disjoint_base
class ContextSearch:
    def __new__(cls, grower: Grower, order: int) -> ContextSearch: ...
