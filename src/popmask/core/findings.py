"""What a method has to tell the holder. It describes the source, so it goes into the private report alone."""

from pydantic import BaseModel


class Finding(BaseModel):
    title: str
    text: str
    header: list[str] = []
    rows: list[list[str | int | float | None]] = []
