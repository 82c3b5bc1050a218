"""The checker passes what the promises allow, and names each way of breaking them."""

import unittest

from history import (
    OVERLAP_SECONDS,
    Checker,
    Confirmed,
    Delivered,
    Disconnected,
    Event,
    FrontBack,
    FrontKilled,
    Id,
    Published,
    Resubscribed,
    Trouble,
    longest_pauses,
)

A, B, OTHER = Id(1, 1), Id(1, 2), Id(2, 9)
KILL: list[Event] = [FrontKilled(0, "front"), Disconnected(0, "front", 1, "reset"), FrontBack(0, "front")]


def sent(*messages: Id, queue: str = "live", time: float = 0) -> list[Event]:
    return [event for it in messages for event in (Published(time, it, queue), Confirmed(time, it))]


def got(*messages: Id | None, queue: str = "live", marked: bool = False) -> list[Event]:
    return [Delivered(0, message, queue, marked) for message in messages]


class CheckerTest(unittest.TestCase):
    def check(self, history: list[Event], *kinds: str) -> None:
        self.assertEqual([violation.kind for violation in Checker(["backlog"]).check(history)], list(kinds))

    def test_a_faithful_history_passes(self) -> None:
        self.check(sent(A, B) + got(A, B))

    def test_a_confirmed_message_must_be_delivered(self) -> None:
        self.check(sent(A, B) + got(B), "lost")
        self.check(sent(A, B) + KILL + got(A), "lost")

    def test_an_unconfirmed_message_of_a_killed_front_may_or_may_not_arrive(self) -> None:
        self.check([Published(0, A, "live"), Published(0, B, "live"), *KILL, *got(A)])

    def test_any_other_message_must_be_confirmed_once(self) -> None:
        self.check([Published(0, OTHER, "live"), *KILL, *got(OTHER)], "unconfirmed")
        self.check([*sent(A), Confirmed(0, A), *got(A)], "client error")

    def test_a_queue_delivers_only_what_was_sent_to_it(self) -> None:
        self.check(got(None), "invented")
        self.check(got(A) + sent(A) + got(A), "invented")
        self.check(sent(A) + got(A, queue="backlog"), "invented", "lost")

    def test_a_repeat_must_be_marked(self) -> None:
        self.check(sent(A, B) + got(A, B) + got(A, marked=True))
        self.check(sent(A) + got(A, A), "duplicated")
        self.check(sent(A) + got(A, marked=True) + got(A), "duplicated")

    def test_a_mark_does_not_hide_a_message_that_was_enqueued_twice(self) -> None:
        self.check(sent(A, queue="backlog") + got(A, A, queue="backlog", marked=True), "duplicated")

    def test_order_holds_for_each_channel_and_queue(self) -> None:
        self.check(sent(A, B) + got(B, A), "reordered")
        self.check(sent(A, B) + got(B, A, marked=True), "reordered")
        self.check(sent(A, OTHER) + got(OTHER, A))
        self.check(sent(A) + sent(B, queue="backlog") + got(B, queue="backlog") + got(A))

    def test_only_what_a_lost_consumer_may_have_held_can_be_late(self) -> None:
        again: list[Event] = [Resubscribed(0, "live")]
        self.check(sent(A, B) + again + got(B) + got(A, marked=True))
        self.check(sent(A, B) + again + got(B, A), "reordered")
        self.check(again + sent(A, B, time=OVERLAP_SECONDS) + got(B) + got(A, marked=True), "reordered")

    def test_only_a_killed_front_may_drop_its_clients(self) -> None:
        self.check(KILL)
        self.check([FrontKilled(0, "another"), Disconnected(0, "front", None, "reset")], "client error")
        self.check([*KILL, Disconnected(0, "front", None, "reset")], "client error")

    def test_trouble_is_reported_as_it_is(self) -> None:
        self.check([Trouble(0, "no recovery", "waited")], "no recovery")

    def test_a_pause_belongs_to_the_period_in_which_it_ends(self) -> None:
        history: list[Event] = [Published(0, OTHER, "live"), Published(9, A, "live"), Confirmed(9, OTHER)]
        history += [Published(11, B, "live"), Confirmed(12, A), Confirmed(12, B)]
        self.assertEqual(longest_pauses(history, [10, 20]), [3, 0])
