"""Who is logged in, and how long a name must wait after wrong passwords. Both are kept in memory."""

import hmac
import math
import secrets
import threading
from collections.abc import Callable, Hashable
from time import monotonic

from werkzeug.security import check_password_hash, generate_password_hash

from popmask.cli.service.review.accounts import LONGEST_NAME, Account, Accounts
from popmask.release.review import person_key

SESSION_SECONDS = 8 * 3600
_FREE_ATTEMPTS, _LONGEST_WAIT_SECONDS, _MEMORY_SECONDS = 3, 30, 900


class TooSoonError(Exception):
    def __init__(self, seconds: float) -> None:
        self.seconds = math.ceil(seconds)


class Logins:
    """The cookie holds only a token from here, so that a copy of it is worthless once its session has ended."""

    def __init__(self, accounts: Accounts, clock: Callable[[], float] = monotonic) -> None:
        self.accounts, self._clock, self._lock = accounts, clock, threading.Lock()
        self._sessions: dict[str, tuple[Account, float]] = {}
        self._attempts: dict[Hashable, tuple[int, float]] = {}
        self._decoy = generate_password_hash(secrets.token_hex())

    def check(self, name: str, password: str, mark: str) -> Account | None:
        """The account, if the password is its own. An unknown name takes as long, and is slowed alike.

        `mark` is the browser's `mark_of` an earlier login. Such browsers are counted apart, so that a stranger's
        guesses never keep them waiting.
        """
        account = self.accounts.find(name)
        is_familiar = account is not None and hmac.compare_digest(mark.encode(), mark_of(account).encode())
        guesser = person_key(name)[: 4 * LONGEST_NAME], is_familiar
        self._count_attempt(guesser)  # before the answer is known, or parallel attempts would all be the first
        if not check_password_hash(account.password_hash if account else self._decoy, password):
            return None
        with self._lock:
            self._attempts.pop(guesser, None)
        return account

    def _count_attempt(self, guesser: Hashable) -> None:
        with self._lock:
            now = self._clock()
            self._attempts = {key: past for key, past in self._attempts.items() if now < past[1] + _MEMORY_SECONDS}
            count, allowed_at = self._attempts.get(guesser, (0, now))
            if now < allowed_at:
                raise TooSoonError(allowed_at - now)
            count += 1
            wait = 0 if count < _FREE_ATTEMPTS else min(2 << (count - _FREE_ATTEMPTS), _LONGEST_WAIT_SECONDS)
            self._attempts[guesser] = count, now + wait

    def begin(self, account: Account) -> str:
        """Gives the new session's token."""
        token = secrets.token_hex()
        with self._lock:
            self._sessions[token] = account, self._clock() + SESSION_SECONDS
        return token

    def name_of(self, token: str) -> str | None:
        """None once the session has ended, or its account has gone or has another password."""
        account, expiry = self._sessions.get(token, (None, 0))
        return account.name if account and self._clock() < expiry and account in self.accounts.all() else None

    def end(self, name: str) -> None:
        """End the account's sessions in every browser."""
        with self._lock:
            self._sessions = {token: each for token, each in self._sessions.items() if each[0].name != name}


def mark_of(account: Account) -> str:
    """What a browser keeps to show that it has logged in to this account before. It opens nothing."""
    return hmac.new(account.password_hash.encode(), b"familiar browser", "sha256").hexdigest()
