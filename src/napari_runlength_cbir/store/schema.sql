-- Store format 2. docs/store.md describes it, and rows.py lists the columns of each checksum.

CREATE TABLE state (
    settings TEXT NOT NULL,                 -- JSON
    revision INTEGER NOT NULL DEFAULT 0,    -- incremented by every write
    items INTEGER NOT NULL DEFAULT 0,
    last_item INTEGER NOT NULL DEFAULT 0,
    removals INTEGER NOT NULL DEFAULT 0,
    identity TEXT NOT NULL DEFAULT (hex(randomblob(16))),
    key_id TEXT,                            -- of the pseudonym key; NULL until one is used
    scrub_pending INTEGER NOT NULL DEFAULT 0,
    checksum INTEGER NOT NULL
) STRICT;

CREATE TABLE files (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL,
    path TEXT,                              -- NULL for an image that was never saved
    home TEXT,                              -- the store's directory when the path was recorded
    relative TEXT,                          -- the path from there, with forward slashes
    fingerprint TEXT NOT NULL,              -- of file system metadata
    digest TEXT NOT NULL,                   -- of up to 2 MB of the contents
    content_hash TEXT,                      -- of all the contents; NULL if indexed in format 1
    own_mpp REAL,                           -- from the header
    mpp REAL,                               -- as indexed
    explicit_mpp REAL,                      -- overrides the header
    table_mpp REAL,                         -- the last value in a label table
    whole INTEGER NOT NULL,                 -- 0 if only regions were added
    tile INTEGER,                           -- as indexed; NULL or 0 if untiled
    requested_tile INTEGER,                 -- the argument; NULL for automatic tiling
    side INTEGER NOT NULL,                  -- of the largest item, in working pixels
    label TEXT,
    case_name TEXT,
    label_source TEXT,                      -- see label_rules.py
    case_name_source TEXT,
    checksum INTEGER NOT NULL,
    label_checksum INTEGER NOT NULL
) STRICT;
CREATE INDEX files_by_path ON files (path);
CREATE INDEX files_by_relative ON files (relative);
CREATE INDEX files_by_digest ON files (digest);

CREATE TABLE planes (
    file_id INTEGER NOT NULL REFERENCES files ON DELETE CASCADE,
    plane INTEGER NOT NULL,
    height INTEGER NOT NULL,
    width INTEGER NOT NULL,
    mpp REAL,                               -- as indexed
    checksum INTEGER NOT NULL,
    overview_checksum INTEGER NOT NULL,
    organ BLOB,
    landmarks BLOB,
    overview BLOB NOT NULL,                 -- JPEG
    PRIMARY KEY (file_id, plane)
) STRICT;

CREATE TABLE items (
    id INTEGER PRIMARY KEY,                 -- from state.last_item, so never reused
    file_id INTEGER NOT NULL REFERENCES files ON DELETE CASCADE,
    plane INTEGER NOT NULL,
    y INTEGER NOT NULL,
    x INTEGER NOT NULL,
    height INTEGER NOT NULL,
    width INTEGER NOT NULL,
    checksum INTEGER NOT NULL,
    signature_checksum INTEGER NOT NULL
) STRICT;
CREATE INDEX items_by_file ON items (file_id);

-- Separate from items, so that listing items reads no signatures. A migration leaves it in place.
CREATE TABLE IF NOT EXISTS signatures (
    item_id INTEGER PRIMARY KEY REFERENCES items ON DELETE CASCADE,
    signature BLOB NOT NULL
) STRICT;

CREATE TABLE regions (
    item_id INTEGER PRIMARY KEY REFERENCES items ON DELETE CASCADE,
    file_id INTEGER NOT NULL,
    label TEXT,                             -- NULL inherits the file's label
    category TEXT,
    label_source TEXT,
    category_source TEXT,
    checksum INTEGER NOT NULL,
    label_checksum INTEGER NOT NULL,
    mask TEXT,                              -- the table's cell, if a mask file gave the outline
    outline BLOB NOT NULL
) STRICT;
CREATE INDEX regions_by_file ON regions (file_id);

-- The last two tables are derived from the signatures. Readers compute whatever they lack.
CREATE TABLE metric (
    identity TEXT NOT NULL,
    version INTEGER NOT NULL,
    items INTEGER NOT NULL,                 -- the state in which it was fitted
    last_item INTEGER NOT NULL,
    checksum INTEGER NOT NULL,
    arrays BLOB NOT NULL                    -- .npz
) STRICT;

CREATE TABLE blocks (
    id INTEGER PRIMARY KEY,                 -- item id / 4096
    checksum INTEGER NOT NULL,
    item_ids BLOB NOT NULL,                 -- little-endian int64
    file_ids BLOB NOT NULL,
    vectors BLOB NOT NULL
) STRICT;

-- Inserts update these once per batch, because a trigger would double their cost.
CREATE TRIGGER item_removed AFTER DELETE ON items BEGIN
    UPDATE state SET items = items - 1, removals = removals + 1;
    DELETE FROM blocks WHERE id = old.id / 4096;
END;
