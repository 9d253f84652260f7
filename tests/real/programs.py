"""The real agent programs, each with an empty environment, a new home, dummy keys and only loopback."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import turnkeep
from tests.real.model import Model
from tests.support.transcripts import write

CLAUDE = "claude-sonnet-4-5"
# To ask in a new session, and what to add to go on in one or to fork it.
_COMMANDS = {
    "claude-code": ("claude -p", "--resume {}", "--resume {} --fork-session"),
    "codex": ("codex exec", "resume {}", "fork {}"),
    "gemini-cli": ("gemini -y", "--resume {}", None),
    "opencode": ("opencode run", "-s {}", "-s {} --fork"),
    "pi": ("pi -p", "--session {}", "--fork {}"),
    "qwen-code": ("qwen -y", "--resume {}", None),
    "copilot-cli": ("copilot --allow-all-tools", "--resume={}", None),
}
_PROMPT_FLAG = ("gemini-cli", "qwen-code", "copilot-cli")
_SWITCHES = """
    CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC DISABLE_TELEMETRY DISABLE_AUTOUPDATER DISABLE_ERROR_REPORTING
    OPENCODE_DISABLE_AUTOUPDATE OPENCODE_DISABLE_MODELS_FETCH OPENCODE_DISABLE_LSP_DOWNLOAD
    OPENCODE_DISABLE_DEFAULT_PLUGINS PI_OFFLINE
"""
_CODEX = """
model = "gpt-5.1"
model_provider = "scripted"
approval_policy = "never"
sandbox_mode = "danger-full-access"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
model_providers.scripted = {{name = "scripted", base_url = "{}/v1", env_key = "OPENAI_API_KEY", wire_api = "responses"}}
features = {{daemon_auto_start = false, daemon_updates = false, plugins = false, remote_plugin = false, apps = false}}
"""  # noqa: E501


class Machine:
    """A home folder in which every program is set up, a project, a model and a store."""

    def __init__(self, root):
        assert [name for _, name in socket.if_nameindex()] == ["lo"], "these run only through `make real`"
        self.home, self.project, self.db = root / "home", root / "home/my_app.v2", root / "store.db"
        self.model = Model()
        self.project.mkdir(parents=True)
        url, path = self.model.url, [_links(root / "bin"), os.path.dirname(shutil.which("node")), os.defpath]
        self.env = dict.fromkeys(_SWITCHES.split(), "1") | {
            **{f"{maker}_API_KEY": "dummy" for maker in ("ANTHROPIC", "OPENAI", "GEMINI")},
            "HOME": str(self.home),
            "PATH": os.pathsep.join(path),
            "PI_TELEMETRY": "0",
            "ANTHROPIC_BASE_URL": url,
            "GOOGLE_GEMINI_BASE_URL": url,
            "OPENAI_BASE_URL": f"{url}/v1",
            "COPILOT_OFFLINE": "true",
            "COPILOT_AUTO_UPDATE": "false",
            "COPILOT_PROVIDER_BASE_URL": f"{url}/v1",
            "COPILOT_MODEL": "gpt-4.1",
        }
        self._settle_in(url)
        self.run("git", "init", "-q")

    def _settle_in(self, url):
        home = self.home
        write(home / ".claude/settings.json", {"permissions": {"allow": ["Bash"]}})
        write(home / ".codex/config.toml", _CODEX.format(url).encode())
        write(home / ".pi/agent/models.json", {"providers": {"anthropic": {"baseUrl": url}}})
        write(home / ".pi/agent/settings.json", {"compaction": {"keepRecentTokens": 1}})
        opencode = {"model": f"anthropic/{CLAUDE}", "small_model": f"anthropic/{CLAUDE}", "share": "disabled"}
        opencode |= {"provider": {"anthropic": {"options": {"baseURL": f"{url}/v1"}}}, "permission": "allow"}
        write(home / ".config/opencode/opencode.json", opencode)
        self.set_up_gemini(".gemini", "gemini-api-key", name="gemini-2.5-pro")
        self.set_up_gemini(".qwen", "openai", name="qwen3-coder-plus")

    def set_up_gemini(self, folder, auth, **model):
        settings = {
            "security": {"auth": {"selectedType": auth}, "folderTrust": {"enabled": False}},
            "model": model,
            "privacy": {"usageStatisticsEnabled": False},
            "telemetry": {"enabled": False},
            "general": {"enableAutoUpdate": False},
        }
        if folder == ".qwen":  # it has been seen to lose a command's output
            settings["tools"] = {"shell": {"enableInteractiveShell": False}}
        write(self.home / folder / "settings.json", settings)

    def close(self):
        self.model.shutdown()
        self.model.server_close()

    @contextmanager
    def started(self, *command, stdin=subprocess.DEVNULL):
        # In a process namespace of its own, the commands that a program started die with it.
        process = subprocess.Popen(
            ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child", *map(str, command)],
            env=self.env,
            cwd=self.project,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        with process:
            try:
                yield process
            finally:
                with suppress(ProcessLookupError):
                    process.send_signal(signal.SIGKILL)

    def run(self, *command):
        with self.started(*command) as process:
            output = process.communicate(timeout=300)[0]
        assert process.returncode == 0, output
        return output

    def command(self, tool, prompt, session=None, *, fork=False):
        start, resume, forking = _COMMANDS[tool]
        middle = (forking if fork else resume).format(session).split() if session else []
        return [*start.split(), *middle, *["-p"] * (tool in _PROMPT_FLAG), prompt]

    def ask(self, tool, prompt, session=None, *, fork=False):
        return self.run(*self.command(tool, prompt, session, fork=fork))

    def kill_in_a_tool(self, tool, session):
        with self.started(*self.command(tool, "Q-hang", session)) as process:
            deadline = time.monotonic() + 200
            while not (self.project / "started").exists():
                assert process.poll() is None, process.stdout.read()
                assert time.monotonic() < deadline
                time.sleep(0.1)
            time.sleep(1.5)  # some write their file a moment later
        (self.project / "started").unlink()

    @contextmanager
    def talking_to(self, *command):
        """Gives a function that sends a line of JSON, and reads on until a line that `until` accepts."""
        with self.started(*command, stdin=subprocess.PIPE) as process:

            def send(message, until=None):
                print(json.dumps(message), file=process.stdin, flush=True)
                while until:
                    line = process.stdout.readline()
                    assert line, "the program ended"
                    if line.startswith("{") and until(answer := json.loads(line)):
                        return answer
                return None

            yield send
            process.stdin.close()
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)

    def turnkeep(self, *arguments):
        return self.run(sys.executable, "-m", "turnkeep", "--db", self.db, *arguments)

    def imported(self):
        """Import all that the programs wrote. Returns the ids of the conversations, oldest first."""
        self.warnings = self.turnkeep("import", "--yes").partition("Sessions: ")[0]
        with turnkeep.open(self.db) as store:
            return [one.id for one in sorted(store.sessions(), key=lambda one: one.created_at)]


def _links(folder):
    """Packages are installed without their scripts, which would link two of them to their binaries."""
    modules = Path(os.environ["TURNKEEP_REAL"]) / "node_modules"
    folder.mkdir()
    for name in ("codex", "gemini", "pi", "qwen", "copilot", "claude-code-acp"):
        (folder / name).symlink_to(modules / ".bin" / name)
    (folder / "claude").symlink_to(min(modules.glob("@anthropic-ai/claude-code-linux-*/claude")))
    (folder / "opencode").symlink_to(min(modules.glob("opencode-linux-*/bin/opencode"), key=str))
    return str(folder)
