"""What is measured when: schedules, the order within a project, and the shares between projects."""
