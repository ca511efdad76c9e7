"""The Jupyter server's part: a kernel's resident memory, which a busy kernel cannot tell itself."""

import json
import os
from typing import Any

import psutil
from jupyter_server.auth.decorator import authorized
from jupyter_server.base.handlers import APIHandler
from jupyter_server.utils import url_path_join
from tornado import web


class _MemoryHandler(APIHandler):
    auth_resource = "kernels"

    @web.authenticated
    @authorized
    def get(self, kernel_id: str) -> None:
        manager: Any = self.kernel_manager.get_kernel(kernel_id)
        try:
            # A kernel on another machine has no process here.
            process = _kernel_within(psutil.Process(int(manager.provisioner.pid)), manager)
            answer = {"resident": process.memory_info().rss}
        except (AttributeError, TypeError, psutil.Error):
            answer = {}
        self.finish(json.dumps(answer))


def _kernel_within(process: psutil.Process, manager: Any) -> psutil.Process:
    """A launcher such as `conda run` has the kernel as a child. Forks have the same command."""
    command, name = process.cmdline(), os.path.basename(manager.connection_file)
    for child in process.children():
        inner = child.cmdline() if child.status() != psutil.STATUS_ZOMBIE else []
        if inner != command and any(name in argument for argument in inner):
            return _kernel_within(child, manager)
    return process


def _jupyter_server_extension_points() -> list[dict[str, str]]:
    return [{"module": __name__}]


def _load_jupyter_server_extension(server: Any) -> None:
    route = url_path_join(server.base_url, "tensorscope", "kernels", r"(?P<kernel_id>[\w-]+)")
    server.web_app.add_handlers(".*", [(route, _MemoryHandler)])
