galaxy_info:
  author: The nodegate authors
  description: Joins hosts to a Rancher custom cluster with nodegate, or removes them from it.
  min_ansible_version: "2.14"
dependencies: []
