-- The presets that tenants have saved. name is in lower case, since presets are found without regard to case.
CREATE TABLE presets (
    tenant text COLLATE "C" NOT NULL,
    name   text COLLATE "C" NOT NULL,
    sealed bytea NOT NULL, -- sealed
    PRIMARY KEY (tenant, name)
);
