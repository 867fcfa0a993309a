-- The presets that tenants have saved. name is in lower case, since presets are found without regard to case.
CREATE TABLE presets (
    tenant TEXT NOT NULL,
    name   TEXT NOT NULL,
    sealed BLOB NOT NULL, -- sealed
    PRIMARY KEY (tenant, name)
) STRICT;
