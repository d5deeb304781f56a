"""The engine drives the core and its store, one turn at a time. It knows no sockets and reads no clock."""

from .engine import Engine
from .state import EngineState, Identity
from .turn import IncomingRequest, TurnInput, TurnResult

__all__ = ["Engine", "EngineState", "Identity", "IncomingRequest", "TurnInput", "TurnResult"]
