"""The base of the manifest's models, and the types of their fields."""

import json
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field

from tokenshard.engine.storage import Json

Count = Annotated[int, Field(ge=0, lt=2**63)]
Id = Annotated[int, Field(ge=-1, lt=2**32)]
Share = Annotated[float, Field(ge=0, allow_inf_nan=False)]
ShardCount = Annotated[int, Field(ge=0, le=10**6)]
Name = Annotated[str, Field(max_length=4096)]
Hashes = dict[Name, Name]
"""Each file's SHA-256, by its path in the data folder."""


class Model(BaseModel):
    model_config = ConfigDict(defer_build=True, extra="allow", protected_namespaces=())

    def as_json(self) -> Json:
        content: Json = json.loads(json.dumps(self.model_dump(exclude_unset=True)))
        return content

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)
