"""Changing slurmdbd's database by SQL, which makes long, late and corrected jobs in seconds."""

import shlex


def sql(lab, statements):
    """Run statements on the accounting database, and return their rows as text."""
    client = "mariadb --no-defaults --socket=/run/db --skip-ssl -N slurm_acct_db"
    return lab.sh(f"{client} -e {shlex.quote(statements)}")


def shift(lab, seconds, job):
    """Move a job in time, with its steps and suspensions."""

    def moved(*names):
        # A time of 0 has not come yet, and an eligible time may also be "never".
        change = "{0} = IF({0} BETWEEN 1 AND 4e9, CAST({0} AS SIGNED) + {1}, {0})"
        return ", ".join(change.format(f"time_{name}", seconds) for name in names)

    jobs = f"id_job = {job}"
    of_jobs = f"job_db_inx IN (SELECT job_db_inx FROM lab_job_table WHERE {jobs})"
    # The submission is part of a key, so no row may take the place that another is yet to leave.
    order = f"ORDER BY time_submit {'DESC' if seconds > 0 else 'ASC'}"
    sql(
        lab,
        f"""
        UPDATE lab_step_table SET {moved("start", "end")} WHERE {of_jobs};
        UPDATE lab_suspend_table SET {moved("start", "end")} WHERE {of_jobs};
        UPDATE lab_job_table SET {moved("submit", "eligible", "start", "end")}
            WHERE {jobs} {order}""",
    )


def give_to(lab, user, account, uid, job):
    """Make a job another user's, in that user's account."""
    association = f"(SELECT id_assoc FROM lab_assoc_table WHERE user = '{user}')"
    changes = f"account = '{account}', id_user = {uid}, id_assoc = {association}"
    sql(lab, f"UPDATE lab_job_table SET {changes} WHERE id_job = {job}")
