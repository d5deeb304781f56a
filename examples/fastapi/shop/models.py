"""What the API takes and gives. Jobs take these models too."""

from pydantic import BaseModel, ConfigDict, Field


class Address(BaseModel):
    name: str = Field(min_length=1, max_length=200)
    city: str = Field(min_length=1, max_length=200)


class NewOrder(BaseModel):
    sku: str
    quantity: int = Field(ge=1, le=100)
    address: Address


class Packing(BaseModel):
    boxes: list[str] = Field(min_length=1, max_length=100)


class OrderView(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    id: int
    cents: int
    state: str
    labels: list[str]
