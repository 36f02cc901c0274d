name: skiff diagnosis
description: Upload the logs and the diagnosis of a cluster that skiff's Action created.

inputs:
  cluster_name:
    description: The cluster's name.
    default: chart-testing

runs:
  using: composite
  steps:
    - id: diagnose
      name: Diagnose the cluster
      shell: bash
      run: '"$GITHUB_ACTION_PATH/../step" diagnose'
      env:
        INPUTS: ${{ toJSON(inputs) }}
    - uses: actions/upload-artifact@v7
      with:
        name: ${{ steps.diagnose.outputs.name }}
        path: ${{ steps.diagnose.outputs.path }}
