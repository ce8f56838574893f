"""The language server with a real client: Neovim, set up with the lines of the manual."""

import json
import os
import re
import subprocess

from trq_services.install import from_conda_forge
from trq_services.runs import binary
from trq_services.system import ROOT

SESSION = """
local function ask(method, line, character)
    local position = { line = line, character = character }
    local params = { textDocument = vim.lsp.util.make_text_document_params(), position = position }
    return vim.lsp.buf_request_sync(0, "textDocument/" .. method, params, 10000)[1].result
end
local function wait_for_errors(count)
    assert(vim.wait(10000, function() return #vim.diagnostic.get(0) == count end))
end

local seen = {}
vim.cmd.edit("p.trq")
wait_for_errors(1)
seen.error = vim.diagnostic.get(0)[1].message
seen.completion = ask("completion", 2, 10)[1].label
vim.api.nvim_win_set_cursor(0, { 3, 10 })
vim.lsp.buf.code_action({ apply = true })
wait_for_errors(0)
seen.hover = ask("hover", 2, 10).contents.value
seen.definition = ask("definition", 2, 18).uri
vim.lsp.buf.format()
vim.cmd.write()
io.stdout:write(vim.json.encode(seen))
"""


def test_neovim_shows_fixes_completes_and_formats(tmp_path):
    settings = re.search(r"```lua\n(.*?)```", (ROOT / "docs" / "editors.md").read_text(), re.DOTALL)[1]
    (tmp_path / "init.lua").write_text(settings)
    (tmp_path / "session.lua").write_text(SESSION)
    (tmp_path / "orders.csv").write_text("units\n1\n")
    (tmp_path / "lib.trq").write_text("fn least_units() = 1;\n")
    (tmp_path / "p.trq").write_text('import "lib.trq";\nfrom   csv("orders.csv")\n| filter unitz > least_units()\n')
    (tmp_path / "trq").symlink_to(binary())
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "HOME": str(tmp_path)}
    command = [from_conda_forge("nvim", "nvim") / "nvim", "--headless", "-u", "init.lua", "-l", "session.lua"]
    ended = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=60)

    assert ended.returncode == 0, ended.stderr
    seen = json.loads(ended.stdout)
    assert "there is no field `unitz`" in seen["error"]
    assert (seen["completion"], seen["hover"]) == ("units", "```trq\nunits: int\n```")
    assert seen["definition"].endswith("/lib.trq")
    assert (tmp_path / "p.trq").read_text().endswith('from csv("orders.csv")\n| filter units > least_units()\n')
