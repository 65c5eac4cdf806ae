"""The git server behind Spectre. A script may read and stage freely, and commit once, if a person approves."""

import os
import sys
from pathlib import Path

from spectre import Agent, Authority
from spectre.mcp import add_tools

agent = Agent("git", authority=Authority(require_approval={"git.git_commit": True}, max_calls={"git.git_commit": 1}))
add_tools(
    agent,
    "git",
    command=[sys.executable, "-m", "mcp_server_git", "--repository", os.environ["REPOSITORY"]],
    pinned=Path(__file__).with_name("git.tools.json"),
    tools={
        "git_status": "none",
        "git_log": "none",
        "git_diff_unstaged": "none",
        "git_diff_staged": "none",
        "git_add": "idempotent",
        "git_commit": "non_idempotent",
    },
)
