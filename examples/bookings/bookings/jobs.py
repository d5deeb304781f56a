"""The hotel's jobs. Each may run twice, after a crash, so each is safe to repeat."""

from datetime import UTC, date, datetime, timedelta

from sched_jobs import Fail, Retry, context, daily, every, job, on_boot

from bookings import mail, rooms

HOLD = timedelta(minutes=15)
KEEP = timedelta(days=365)
SECONDS_BETWEEN_MAILS = 0.25


@on_boot
def open_database() -> None:
    rooms.create_tables()


@on_boot
def mail_to_the_log() -> None:
    mail.use(lambda to, text: context().log.info("mail to %s: %s", to, text))


@job
def hold(room: int, day: str, guest: str) -> int:
    """Hold a room for a guest, and give the booking's number."""
    booking = rooms.hold(room, date.fromisoformat(day), guest, until=_now() + HOLD)
    if booking is None:
        raise Fail(f"room {room} is taken on {day}")
    return booking.number


@job
def confirm(number: int) -> None:
    """Turn a hold into a booking."""
    booking = rooms.confirm(number)
    if booking is None:
        raise Fail(f"the hold {number} has run out")
    send_confirmation.using(unique=str(number), unique_for="1d").enqueue(
        booking.guest, booking.room, booking.day
    )


@job(retry=Retry(attempts=5), queue="mail")
def send_confirmation(guest: str, room: int, day: str) -> None:
    """Tell a guest that the room is theirs."""
    mail.send(guest, f"Room {room} is yours on {day}.")


@job(every("30s"))
def release_holds() -> int:
    """Free the rooms whose holds have run out."""
    released = rooms.release_holds(_now())
    for booking in released:
        context().emit(f"day:{booking.day}", "released", {"room": booking.room})
    return len(released)


@job(daily("09:00"), queue="mail")
def remind_guests() -> int:
    """Mail tomorrow's guests, at a pace that a mail server accepts."""
    bookings = rooms.to_remind(_now().astimezone().date() + timedelta(days=1))
    for done, booking in enumerate(bookings, 1):
        mail.send(booking.guest, f"Room {booking.room} is ready for you tomorrow.")
        rooms.mark_reminded(booking.number)
        context().progress(done, len(bookings))
        if context().cancelled.wait(SECONDS_BETWEEN_MAILS):
            return done
    return len(bookings)


@job(daily("03:30"), timeout="10m")
def clean_up() -> int:
    """Delete the bookings of over a year ago."""
    return len(rooms.delete_before((_now() - KEEP).date()))


def _now() -> datetime:
    """A scheduled run works for its slot, which also lets a test's virtual clock drive it."""
    return context().scheduled_for or datetime.now(UTC)
