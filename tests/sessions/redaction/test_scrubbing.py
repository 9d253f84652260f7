import json
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from turnkeep import Message, Text
from turnkeep.model.deltas import AddText, Draft, PutHead, PutPart
from turnkeep.scrubbing.finders import Digest, GivenText
from turnkeep.scrubbing.known import KnownSecrets
from turnkeep.scrubbing.scrubber import Scrubber
from turnkeep.scrubbing.streaming import DeltaScrubber

NOISE = "Zx81Qw7Lp0Rt5Vb3Nm9Kj2Hg6Fd4Sa8Yu1Io7Ec5"
KNOWN = Scrubber([KnownSecrets()])
# Built from pieces, so that scanners do not take this file for a leak.
SAMPLES = {
    "private key": f"-----BEGIN PRIVATE {'KEY'}-----\n{NOISE}\n{NOISE}\nAb==\n-----END PRIVATE KEY-----",
    "Anthropic key": f"sk-ant-api03-{NOISE}",
    "API key": f"sk-proj-{NOISE}",
    "AWS access key": "ASIA" + NOISE.upper()[:16],
    "GitHub token": f"ghp_{NOISE}",
    "GitHub access token": f"github_pat_{NOISE}",
    "GitLab token": f"glpat-{NOISE}",
    "Google API key": f"AIza{NOISE[:35]}",
    "Google access token": f"ya29.{NOISE}",
    "Slack token": f"xoxb-12345-{NOISE}",
    "Slack webhook": f"https://hooks.slack.com/services/T01/B02/{NOISE}",
    "Stripe key": f"sk_live_{NOISE}",
    "Hugging Face token": f"hf_{NOISE}",
    "npm token": f"npm_{NOISE[:36]}",
    "JSON web token": f"eyJ{NOISE}.eyJ{NOISE}.{NOISE}",
    "bearer token": f"Authorization: Bearer {NOISE}",
    "password in a URL": f"postgres://app:{NOISE}@db/app",
    "credential": f'AWS_SECRET_ACCESS_KEY = "{NOISE}"',
}


def streamed(scrubber, text, size):
    """What is stored of `text`, given `size` characters at a time, before the end and after it."""
    filter, draft = DeltaScrubber(scrubber), Draft()
    draft.apply(filter.feed([PutPart(0, Text(text[:size]))]))
    draft.apply(filter.feed(AddText(0, text[at : at + size]) for at in range(size, len(text), size)))
    before_the_end = draft.message().text
    draft.apply(filter.feed([PutHead(Message("assistant", []), done=True)]))
    return before_the_end, draft.message().text


@pytest.mark.parametrize("kind", SAMPLES)
def test_known_kinds_are_found_in_text_in_json_and_in_a_stream(kind):
    text = f"{'before ' * 20}\n{SAMPLES[kind]}\n{'after ' * 20}"
    clean = KNOWN.text(text)
    assert f"[REDACTED {kind}:" in clean and NOISE[:8].lower() not in clean.lower()
    assert KNOWN.text(clean) is clean
    assert json.loads(KNOWN.text(json.dumps({"output": text}))) == {"output": clean}
    for size in (1, 7, 50):
        so_far, whole = streamed(KNOWN, text, size)
        assert whole == clean and clean.startswith(so_far) and len(so_far) > 140


@pytest.mark.parametrize(
    "text",
    [
        "task-management-and-scheduling-v2-rollout-plan",
        "max_tokens = 10000000; token: str = next_token1(); secret = os.environ['SECRET_1']",
        "password=${DB_PASSWORD1} api_key=<your-key-1234> token: config.v2.token",
        "http://localhost:8080/a@b and Bearer authentication-is-required-here",
    ],
)
def test_lookalikes_are_left_alone(text):
    assert KNOWN.text(text) is text


secrets = st.text(st.sampled_from('qz7"\\/\n<é😀 %'), min_size=4, max_size=9).map(lambda text: f"Q{text}Z7Z")


@settings(max_examples=150)
@given(secrets, st.text("ab \n", max_size=60), st.integers(1, 9))
def test_a_given_text_is_found_in_every_spelling_and_by_its_digest(secret, around, size):
    finder, text = GivenText(secret), around + secret + around
    for scrubber in (Scrubber([finder]), Scrubber([Digest.of(one) for one in finder.spellings])):
        clean = around + scrubber.placeholder("text") + around
        assert scrubber.text(text) == streamed(scrubber, text, size)[1] == clean
        assert json.loads(json.loads(scrubber.text(json.dumps(json.dumps([text]))))) == [clean]
        assert len(scrubber.data(text.encode())) == len(text.encode())
    assert Scrubber([finder]).text(quote(secret)).startswith("[REDACTED")


def test_a_placeholder_never_holds_the_text_that_it_replaces():
    for text in ("history", "REDACTED"):
        assert text not in Scrubber([GivenText(text)]).text(f"a {text} b")
