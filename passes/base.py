"""What a pass is."""

from abc import abstractmethod
from typing import ClassVar

from pydantic import ValidationError

from duacompiler.boundary import guarded
from duacompiler.ir_schemas.base import Record
from duacompiler.ir_schemas.errors import DuacError, FieldError, first_problem
from duacompiler.ir_schemas.network import Edge, Model
from duacompiler.ir_schemas.traversal import droppable_edges, has_ensembles
from duacompiler.ir_schemas.verifier import verify


class Pass(Record):
    """A rewrite of the IR whose fields are its options. Call it to run it and verify the result."""

    name: ClassVar[str]
    needs_filters: ClassVar[bool] = True  # Whether `duac opt` must attach filters to a source first

    @abstractmethod
    def apply(self, model: Model) -> Model:
        """The rewritten model. Raises `DuacError` if the model does not meet the pass's precondition."""

    @guarded
    def __call__(self, model: Model) -> Model:
        try:
            result = self.apply(model)
        except FieldError as error:
            raise self.refuse(str(error)) from error
        except ValidationError as error:
            raise self.refuse(first_problem(error)) from error
        verify(result)
        return result

    def refuse(self, reason: str) -> DuacError:
        return DuacError(f"{self.name}: {reason}")

    def filtered_edges(self, model: Model) -> list[Edge]:
        """The edges that can drop, of which there must be some."""
        if not (found := droppable_edges(model)):
            raise self.refuse("the model has no filters; run attach-filters first")
        return found

    def plain_edges(self, model: Model) -> list[Edge]:
        """The edges that can drop, in a model that no construction has been applied to."""
        if has_ensembles(model):
            raise self.refuse("the model already holds an ensemble; run this pass before that one")
        found = self.filtered_edges(model)
        for edge in found:
            if edge.wiring or not edge.filter_blocks.single:
                raise self.refuse(f"{edge.name!r} is already replicated")
        return found
