sim_sources = files()
sim_link_args = []
sim_link_depends = []
