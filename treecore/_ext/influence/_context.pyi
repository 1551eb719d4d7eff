from typing_extensions import disjoint_base

from treecore._ext.cart._cart import ExtraSearch

@disjoint_base
class ContextSearch(ExtraSearch):
    def __new__(cls, order: int) -> ContextSearch: ...
