# What a run shows.

from tokenshard.terminal.transcript import Transcript


def showing(execute):
    def shown(**arguments):
        transcript = Transcript()
        try:
            with console.heard_by(transcript):
                execute(**arguments)
        finally:
            transcript.close()

    return shown


if workflow.is_main_process:
    workflow.execute = showing(workflow.execute)
