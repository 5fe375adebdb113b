from tailrace.actors.remote.handler_code import difference, digests

FILES = {
    "shop/__init__.py": "raise SystemExit('never run')",
    "shop/masks.py": "import json, msgpack, tailrace\nfrom . import rules\nfrom .deep.er import name\nimport beside",
    "shop/rules.py": "from shop import masks",
    "shop/deep/er.py": "name = 1",
    "shop/unused.py": "",
    "beside.py": "def late():\n    import further",
    "further.py": "this is not Python",
}


def test_the_code_is_the_module_and_all_that_it_imports_from_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    before = digests(["shop.masks"])
    assert set(before) == {"shop", "shop.masks", "shop.rules", "shop.deep.er", "beside", "further"}
    (tmp_path / "shop/unused.py").write_text("changed = True")
    assert difference(before, digests(["shop.masks"])) is None
    (tmp_path / "further.py").write_text("")
    assert "'further' differs" in difference(before, digests(["shop.masks"]))
