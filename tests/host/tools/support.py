def start(box, songs, out, **settings):
    return box.call("start_training", {"data": str(songs), "out": out, **settings})


def state(box, job_id, tool="job_status"):
    return box.call(tool, {"job_id": job_id})["state"]
