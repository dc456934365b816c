"""Delivers notifications. Each receiver is claimed by one thread of one server, so it delays no other."""

import threading
import time

import sqlalchemy as sa
import structlog

from tillage.server.db.database import Database, Tx
from tillage.server.db.news import RECHECK_SECONDS
from tillage.server.db.tables import notifications, receivers
from tillage.server.notifications.records import NOTIFICATIONS_TOPIC, Notification, Receiver
from tillage.server.notifications.sending import Failure, send

_CLAIM_SECONDS = 120
_FIRST_RETRY_SECONDS = 5
_LONGEST_RETRY_SECONDS = 3600
_GIVE_UP_SECONDS = 3 * 86400
_log = structlog.get_logger()


class Courier:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._calling: set[int] = set()
        self._wake = threading.Event()
        self._stopped = False

    def run(self) -> None:
        with self._db.news.listening(NOTIFICATIONS_TOPIC, self._wake.set):
            while not self._stopped:
                try:
                    self._start_due()
                except Exception:
                    _log.exception("cannot schedule notifications")
                self._wake.wait(RECHECK_SECONDS)
                self._wake.clear()

    def stop(self) -> None:
        self._stopped = True
        self._wake.set()

    def deliver_next(self, receiver_id: int, now: float) -> bool:
        """Try the oldest message that is due. False if there is none, or the receiver is not free."""
        own, claim = receivers.c.id == receiver_id, now + _CLAIM_SECONDS
        with self._db.write(durable=False) as tx:
            free = receivers.update().where(own, receivers.c.free_at <= now)
            if not tx.execute(free, {"free_at": claim}).rowcount:
                return False
            receiver = tx.get(Receiver, receiver_id)
            due = notifications.select().where(
                notifications.c.receiver_id == receiver_id, notifications.c.due_at <= now
            )
            row = (
                tx.execute(due.order_by(notifications.c.due_at, notifications.c.id).limit(1))
                .mappings()
                .first()
            )
            if row is None:
                tx.change(receiver, free_at=0)
                return False
            message, endpoint = Notification(**row), receiver.endpoint(tx)
        began = time.monotonic()
        failure = send(endpoint, message.message_id, message.body)
        with self._db.write() as tx:
            _settle(tx, receiver, message, failure, now + time.monotonic() - began)
        return True

    def _start_due(self) -> None:
        now = time.time()
        due = sa.exists().where(notifications.c.receiver_id == receivers.c.id, notifications.c.due_at <= now)
        with self._db.read() as tx:
            ids = set(tx.execute(sa.select(receivers.c.id).where(receivers.c.free_at <= now, due)).scalars())
        for receiver_id in ids - self._calling:
            self._calling.add(receiver_id)
            threading.Thread(target=self._drain, args=(receiver_id,), name="notify", daemon=True).start()

    def _drain(self, receiver_id: int) -> None:
        try:
            while not self._stopped and self.deliver_next(receiver_id, time.time()):
                pass
        except Exception as error:
            _log.error("cannot deliver notifications", receiver=receiver_id, cause=type(error).__name__)
        finally:
            self._calling.discard(receiver_id)


def _settle(tx: Tx, receiver: Receiver, message: Notification, failure: Failure | None, now: float) -> None:
    if failure is None:
        tx.change(receiver, free_at=0, delivered_at=now, error=None)
        tx.execute(notifications.delete().where(notifications.c.id == message.id))
        return
    tx.change(receiver, free_at=now + (failure.rest or 0), error=failure.text)
    pause = min(_FIRST_RETRY_SECONDS * 2 ** min(message.attempts, 20), _LONGEST_RETRY_SECONDS)
    tx.change(message, attempts=message.attempts + 1, due_at=now + pause)
    old = (notifications.c.receiver_id == receiver.id, notifications.c.created_at < now - _GIVE_UP_SECONDS)
    if dropped := tx.execute(notifications.delete().where(*old)).rowcount:
        _log.warning("gave up on notifications", receiver=receiver.id, count=dropped, cause=failure.text)
