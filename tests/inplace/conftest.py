"""Every question walks all that has been imported, so the cases with light libraries run first."""

IMPORTS = {
    "pl": "polars",
    "pa": "pyarrow",
    "sparse": "scipy.sparse",
    "pd": "pandas",
    "xr": "xarray",
    "torch": "torch",
    "jnp": "jax.numpy",
}


def libraries_in(source):
    """By their aliases. A name in brackets is that of a pandas dtype."""
    return [name for name in IMPORTS if f"{name}." in source or f"[{IMPORTS[name]}]" in source]


def pytest_collection_modifyitems(items):
    def heaviest(item):
        source = item.callspec.params.get("source", "") if hasattr(item, "callspec") else "torch."
        return item.path, max(map(list(IMPORTS).index, libraries_in(source)), default=-1)

    items.sort(key=heaviest)
