"""Run by an Airflow's own Python: adds an admin, and users of one DAG with fewer rights each."""

from airflow.providers.fab.auth_manager.cli_commands.utils import get_application_builder

ONE_DAG = ["Website", "DAG:reports", "Task Instances", "DAG Runs", "Task Logs"]
RIGHTS = {"limited": ONE_DAG, "no_logs": ONE_DAG[:-1], "no_runs": ONE_DAG[:-2]}

if __name__ == "__main__":
    with get_application_builder() as builder:
        manager = builder.sm
        roles = {"admin": manager.add_role("Admin")}
        for name, resources in RIGHTS.items():
            roles[name] = manager.add_role(name)
            for resource in resources:
                permission = manager.create_permission("can_read", resource)
                manager.add_permission_to_role(roles[name], permission)
        for name, role in roles.items():
            assert manager.add_user(name, name, name, f"{name}@example.com", role, password=name)
