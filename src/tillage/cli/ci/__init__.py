"""`tillage ci`: one job of a pipeline that a team already has."""
