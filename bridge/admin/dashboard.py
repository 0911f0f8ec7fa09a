"""Serves the dashboard's files. They hold no data: the page gets that from the admin API."""

from starlette.routing import BaseRoute


def dashboard_routes() -> list[BaseRoute]:
    return []
