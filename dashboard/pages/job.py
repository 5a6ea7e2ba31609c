"""A job's launches and runs, reached by the job's number or by the commit that it measured."""

from urllib.parse import unquote

from dash import html

from core.jobs import case_of
from dashboard.address import job_address, project_address
from dashboard.controls import Choice, measure_button, menu, note_button
from dashboard.pages.diff import diff_link
from dashboard.pages.imported import imported_parts
from dashboard.pages.run import launch_parts
from dashboard.pages.runners import job_badge, job_button
from dashboard.parts import Node, badge, box, heading, link, log_view, notice, section, when
from dashboard.visit import Page, Visit
from tracker.links import RUNNERS
from tracker.views.launches import choose_launch, launch_detail, list_launches, progress_of
from tracker.views.outline import find_commit
from tracker.views.queue import JobSummary, summarise_job, tracking_jobs


def job_page(visit: Visit, id: str) -> Page:
    job = summarise_job(visit.session, int(id))
    about = [f"Testbed {job.testbed}", job.runner, f"queued {when(job.created_at)}"]
    top = heading(
        job.title,
        job_badge(job),
        job_button(job),
        above=[link("Runners", RUNNERS), f" / job {job.id}"],
        below=[" · ".join(filter(None, about))],
    )
    status = notice("plain", job.status) if job.status else None
    return Page(job.title, [top, status, *job_parts(visit, job)], job.project, restless=job.state == "leased")


def commit_page(visit: Visit, project: str, reference: str) -> Page:
    line = visit.line(project)
    commit = find_commit(visit.session, line, unquote(reference))
    progress = progress_of(visit.session, commit.id, line.testbed)
    jobs = tracking_jobs(visit.session, commit.id, line.testbed)
    job = job_to_show(jobs, progress.job if progress else None, visit.address.get("case"))
    charts = project_address(project, testbed=line.testbed, case=visit.address.get("case"), commit=commit.sha)
    about = [
        commit.tag,
        commit.author,
        when(commit.committed_at) if commit.committed_at else None,
        f"testbed {line.testbed}",
        job.runner if job else None,
    ]
    body = [
        heading(
            commit.subject or commit.name,
            badge(progress.state) if progress else None,
            above=[
                link(project, project_address(project, testbed=line.testbed)),
                " / ",
                html.Code(commit.name),
            ],
            below=[" · ".join(filter(None, about))],
        ),
        box(
            "buttons",
            link("Show on the charts", charts, "button"),
            diff_link(visit, project, commit.sha, "button"),
            link(
                "Compare with the newest",
                project_address(project, "/compare", base=commit.sha, testbed=line.testbed),
                "button",
            ),
            note_button(line, commit.sha),
            measure_button(line, commit.sha, progress.state) if progress else None,
            *(link(f"Job {each.id}", job_address(each.id), "button") for each in jobs),
        ),
    ]
    if progress and progress.cause:
        body.append(notice("bad" if progress.state == "failed" else "plain", progress.cause))
    elif job and job.status:
        body.append(notice("plain", job.status))
    body += (imported := imported_parts(visit, line, commit.id))
    if job:
        body += job_parts(visit, job, told=progress.cause if progress else None)
    elif not imported and not (progress and progress.cause):
        body.append(
            box(
                "card empty",
                "This commit waits for a runner." if progress else "This commit is on no tracked branch.",
            )
        )
    return Page(
        f"{commit.name} · {project}", body, project, restless=job is not None and job.state == "leased"
    )


def job_to_show(jobs: list[JobSummary], own: int | None, case: str | None) -> JobSummary | None:
    """The commit's own job, unless the case that is asked for was measured by another."""
    main = next((job for job in jobs if job.id == own), None)
    if main is None or not case or case_of(case, main.cases):
        return main
    return next((job for job in reversed(jobs) if case_of(case, job.cases)), main)


def job_parts(visit: Visit, job: JobSummary, told: str | None = None) -> list[Node]:
    """`told` is a failure that the page has already shown."""
    address = visit.address
    launches = list_launches(visit.session, job.id)
    if not launches:
        return [section("Log so far", log_view(job.log_tail)) if job.log_tail else None]
    chosen = choose_launch(launches, address.number("launch"), address.get("case"))
    detail = launch_detail(visit.session, chosen, address.get("case"))
    names = {
        each.id: f"{n}: {each.name}, round {each.round + 1}{', failed' * bool(each.failure)}"
        for n, each in enumerate(launches, 1)
    }
    by_launch = [Choice(name, address.changed(launch=id), id == chosen.id) for id, name in names.items()]
    case = detail.run.case if detail.run else ""
    by_case = [Choice(name, address.changed(case=name), name == case) for name in chosen.cases]
    menus = [
        menu("Launch", names[chosen.id], by_launch) if len(launches) > 1 else None,
        menu("Case", case, by_case) if by_case else None,
    ]
    failure = notice("bad", chosen.failure) if chosen.failure not in (None, told) else None
    return [box("filters", *menus), failure, *launch_parts(detail)]
