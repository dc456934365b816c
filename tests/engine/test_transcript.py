import pytest

from tillage.engine.transcript import Transcript

COLOURED = "\x1b[31m│\x1b[0m \x1b[0m\x1b[1m\x1b[31m"


@pytest.mark.parametrize("ending", ["Error: no\n", f"{COLOURED}Error: \x1b[0mno\n", "Outputs:\n"])
def test_an_applys_progress_is_live_and_only_its_ending_is_held(ending):
    shown = []
    transcript = Transcript(shown.append)
    progress = f"╷\n{COLOURED}Warning: overrides\n╵\na.b (local-exec): Error: of a script\n"
    transcript.hold_ending(progress + ending)
    transcript.hold_ending("detail\n")
    assert shown == [progress]
    assert transcript.take() == ending + "detail\n"
