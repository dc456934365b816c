"""What the real engines do to a secret, and what cutting their output does."""

import base64
import re
import subprocess

import pytest

from tests import programs
from tests.support import write
from tillage.engine.command import Result
from tillage.engine.transcript import Transcript
from tillage.secrets.masking import Masker

ODD = 'zq1<a>&"zq2\\ ${zq3} %{zq4} [red] é\t\x01zq5'
LONG = " ".join(f"zq{number}word" for number in range(30))
CODE = r"""
    variable "odd" {}
    variable "long" {}
    resource "terraform_data" "shown" {
      input = [
        var.odd, "x${jsonencode(var.odd)}", urlencode(var.odd), yamlencode({ a = var.odd, b = var.long }),
        base64encode("user:${var.odd}"), base64encode(jsonencode({ a = var.odd })),
      ]
      provisioner "local-exec" {
        command     = "echo \"$ODD\"; echo \"$LONG\" | base64; echo \"$LONG\"; exit 1"
        environment = { ODD = var.odd, LONG = var.long }
      }
    }
    resource "terraform_data" "refused" {
      lifecycle {
        postcondition {
          condition     = self.id == var.odd
          error_message = "neither ${var.long} nor ${var.odd} will do"
        }
      }
    }
"""


@pytest.mark.parametrize("engine", [programs.TOFU, programs.TERRAFORM], ids=["tofu", "terraform"])
@pytest.mark.parametrize("options", [[], ["-no-color"]], ids=["coloured", "plain"])
def test_no_part_of_a_secret_survives_an_apply(tmp_path, monkeypatch, engine, options):
    monkeypatch.setenv("TF_VAR_odd", ODD)
    monkeypatch.setenv("TF_VAR_long", LONG)
    said = subprocess.run(
        [engine, "apply", "-auto-approve", "-parallelism=1", *options],
        cwd=write(tmp_path, {"main.tf": CODE}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ).stdout
    shown = []
    transcript = Transcript(shown.append)
    transcript.masker.add([ODD, LONG])
    for line in said.splitlines(keepends=True):
        transcript.hold_ending(line)
    transcript.say(transcript.take())
    for text in ("".join(shown), transcript.masker.mask(Result(1, said).cause)):
        assert "neither ***" in text
        assert "local-exec provisioner error" in text
        assert "zq" not in text
        assert not re.search(r"[A-Za-z0-9+/]{24}", text)


def test_progress_is_live_unless_it_may_start_a_secret():
    shown = []
    transcript = Transcript(shown.append)
    transcript.masker.add([LONG, "dozen of eggs"])
    transcript.relay("a.b (local-exec): started\n")
    assert shown == ["a.b (local-exec): started\n"]
    transcript.relay(f"a.b (local-exec): {base64.b64encode(LONG.encode()).decode()[:76]}\n")
    assert shown[1:] == ["a.b (local-exec): "]


def test_an_id_that_the_engine_shortened_is_left_out():
    shown = []
    Transcript(shown.append).say(
        f"a.b: Still destroying... [id={LONG[:39]}...{LONG[-38:]}, 00m10s elapsed]\n"
    )
    assert shown == ["a.b: Still destroying... [00m10s elapsed]\n"]


@pytest.mark.parametrize("start", ["Error: no\n\n", "panic: no\n\n"])
def test_a_long_cause_is_not_cut_within_a_secret(start):
    cause = Result(1, start + f"{LONG}\n\n" * 100).cause
    assert len(cause) < 9000
    assert set(Masker([LONG]).mask(cause).split()) <= {"Error:", "no", "***"}
