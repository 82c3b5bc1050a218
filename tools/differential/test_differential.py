"""The parts that need no broker."""

import unittest

from codec import METHODS, decode_header, decode_method, encode_header, encode_method
from compare import Difference, shrink
from generate import generate
from script import Step, parse


class DifferentialTest(unittest.TestCase):
    def test_a_method_is_spelt_as_the_protocol_says(self) -> None:
        fields = {"queue": "q", "durable": True, "auto_delete": True, "arguments": {"n": {"@s": -2}}}
        payload = encode_method("queue.declare", fields)
        self.assertEqual(payload, b"\0\x32\0\x0a\0\0\x01q\x0a\0\0\0\x05\x01ns\xff\xfe")
        self.assertEqual(decode_method(payload)[1], fields | dict.fromkeys(["passive", "exclusive", "nowait"], False))

    def test_properties_keep_their_types(self) -> None:
        properties = {"headers": {"a": [1, {"@l": 1}, None, {"b": 1.5}]}, "priority": 0, "timestamp": 7}
        self.assertEqual(decode_header(encode_header(3, properties)), (3, properties))

    def test_a_seed_gives_one_script_which_reads_back(self) -> None:
        script = generate(1, 200)
        self.assertEqual(parse("\n".join(map(str, script))), generate(1, 200))
        self.assertNotEqual(script, generate(2, 200))

    def test_scripts_use_every_method_that_a_client_sends_on_a_channel(self) -> None:
        used = {step.method for seed in range(100) for step in generate(seed, 100)}
        sent = {name for name in METHODS if not name.endswith(("-ok", "-empty")) and not name.startswith("connection")}
        self.assertEqual(sent - used, {"channel.open", "basic.deliver", "basic.return"})

    def test_shrinking_keeps_only_the_steps_that_matter(self) -> None:
        script = [Step(0, number, "basic.get") for number in range(40)]
        needed = [script[3], script[22], script[39]]

        def run(steps: list[Step]) -> Difference | None:
            return Difference(steps, ({}, {})) if all(step in steps for step in needed) else None

        self.assertEqual(shrink(Difference(script, ({}, {})), run).script, needed)
