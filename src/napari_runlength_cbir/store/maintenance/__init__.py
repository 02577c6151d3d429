"""Operations on what a store already holds: editing, checking, merging and rebuilding."""
