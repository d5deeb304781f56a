"""Shares divide the workers' time: equally among rivals, and between slots and the queue.

The first is start-time fair queueing. Each rival's account adds up the time that it has had, and the one that
has had least goes next. A newcomer starts level with that one, so that idle time earns nothing.
"""

from collections.abc import Hashable

from msgspec import Struct

SLOTS_FIRST_TAKES = 8
SLOTS_FIRST_SECONDS = 2.0
"""Slots go before a waiting queue until they have had this many takes, and this much of the workers' time."""
QUEUE_SHARE = 0.25
"""From then on, the queue gets this much time for each second that slots get."""
_FEW_ACCOUNTS = 64


class Account(Struct, gc=False):
    member: Hashable
    used: float = 0.0
    last: float = 0.0
    """How much of that its latest take added."""
    is_new: bool = True
    """It owed nothing when it came, and has had nothing since. So it goes before others that are level."""
    is_waiting: bool = False


class Shares:
    __slots__ = ("_accounts", "_level", "_new_seconds", "_new_takes", "_sweep_at", "waiting")

    def __init__(self) -> None:
        self.waiting = 0
        self._accounts: dict[Hashable, Account] = {}
        """Those of members that have left stay while they owe time, or leaving would cancel the debt."""
        self._sweep_at = _FEW_ACCOUNTS
        self._level = 0.0
        self._new_takes = 0
        self._new_seconds = 0.0

    def join(self, member: Hashable) -> Account:
        if (account := self._accounts.get(member)) is None:
            if len(self._accounts) >= self._sweep_at:
                self._sweep()
            account = self._accounts[member] = Account(member)
        if account.used <= self._level:
            account.used, account.last, account.is_new = self._level, 0.0, True
        account.is_waiting = True
        self.waiting += 1
        return account

    def leave(self, account: Account) -> None:
        account.is_waiting = False
        self.waiting -= 1

    def charge(self, account: Account, seconds: float, ahead: float = 0.0) -> None:
        """The take may have gone so far `ahead` of its turn. The level must not leave the others behind."""
        self._level = max(self._level, account.used - ahead)
        account.used = max(account.used, self._level) + seconds
        account.last = seconds
        if account.is_new:
            account.is_new = False
            self._count_newcomer(seconds)
        else:
            self._new_takes, self._new_seconds = 0, 0.0

    def correct(self, account: Account, seconds: float) -> None:
        """Charge more or less than was expected. The account may have been swept away since."""
        account = self._accounts.setdefault(account.member, account)
        account.used += seconds
        account.last = max(account.last + seconds, 0.0)

    def _count_newcomer(self, seconds: float) -> None:
        """A whole round of newcomers raises the level, or a stream of them would starve the others."""
        self._new_takes += 1
        self._new_seconds += seconds
        if self._new_takes >= self.waiting:
            self._level += self._new_seconds / self._new_takes
            self._new_takes, self._new_seconds = 0, 0.0

    def _sweep(self) -> None:
        accounts = self._accounts.values()
        self._accounts = {
            each.member: each for each in accounts if each.is_waiting or each.used > self._level
        }
        self._sweep_at = 2 * len(self._accounts) + _FEW_ACCOUNTS


class SlotLead(Struct, gc=False):
    """This says how far slots have gone ahead of the queue, since both began to wait."""

    takes: int = 0
    seconds: float = 0.0
    owed: float = 0.0
    """While the queue is owed time, it goes first."""

    def charge(self, is_slot: bool, seconds: float) -> None:
        if not is_slot:
            self.owed -= seconds
        elif self.takes >= SLOTS_FIRST_TAKES and self.seconds >= SLOTS_FIRST_SECONDS:
            self.owed += QUEUE_SHARE * seconds
        else:
            self.takes += 1
            self.seconds += seconds
