"""The name by which the JupyterLab extension, in every released version, starts its panel."""

from tensorscope.frontends.panel import accept_panels


def attach(package: object) -> None:
    accept_panels()
