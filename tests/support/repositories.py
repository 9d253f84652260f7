"""Real git repositories."""

import subprocess


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    done = subprocess.run(
        ["git", "-C", folder, *identity, *arguments], capture_output=True, text=True, check=True
    )
    return done.stdout.strip()


def make_repository(folder, remote=None):
    (folder / "src").mkdir(parents=True)
    (folder / "app.py").write_text(f"# {folder.name}\n")
    git(folder, "init", "--initial-branch=main")
    git(folder, "add", ".")
    git(folder, "commit", "-m", "Start")
    if remote:
        git(folder, "remote", "add", "origin", remote)
    return folder
