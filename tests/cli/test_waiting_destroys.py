def test_jobs_names_the_destroys_that_wait_until_it_resumes_them(cli, lab):
    lab.api.claim("web", {"VCPU": 1}, max_age="1h").ok()
    lab.site.run("clock")
    lab.clock.jump(7200)
    assert "admin/web" in cli("jobs").err
    assert "admin/web" in cli("jobs resume").out
    assert "admin/web" not in cli("jobs").err
