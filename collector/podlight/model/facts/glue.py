"""What a task says of the AWS Glue runs that it starts. It is stored apart from the attempt."""

import msgspec


class GlueRunFollowed(msgspec.Struct, frozen=True, kw_only=True, tag="glue_run", gc=False):
    """The attempt has started this run, or has reattached to it after an earlier try."""

    job: str
    run_id: str
