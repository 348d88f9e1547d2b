apiVersion: 1
providers:
  - name: anabranch
    folder: anabranch
    type: file
    options:
      path: /var/lib/anabranch/dashboards
