"""A private marker, and a search for it in everything that the product keeps or says."""

import base64

SECRET = "zq7marker"
ADDRESS = f"{SECRET}@example.com"
AT = "2026-03-01T10:00:00Z"
_FORMS = [SECRET, SECRET[::-1], SECRET.encode().hex(), base64.b64encode(SECRET.encode()).decode()]


def shows(data):
    data = (data if isinstance(data, bytes) else str(data).encode()).lower()
    return any(form.lower().encode() in data for form in _FORMS)


def tables_that_show(db):
    """Files are compressed, so each table is read as well."""
    return {t for t in db.store.tables() if shows(db.store.fetch(f"SELECT * FROM `{t}`", "Native"))}


def files_that_show(folder):
    return [file for file in folder.rglob("*") if file.is_file() and shows(file.read_bytes())]
