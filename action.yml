name: Run in sfw-sandbox
description: Run a shell script under gVisor, with a read-only workspace, no network and no secrets
inputs:
  run:
    description: The script, which bash runs inside the sandbox
    required: true
  options:
    description: Options for `sfw-sandbox run`, one a line, such as `--rw build`
    default: ""
  working-directory:
    description: The project folder to mount and start in
    default: .
  allow-user-namespaces:
    description: Lift Ubuntu's AppArmor restriction on user namespaces for this job, with sudo
    default: "true"
outputs:
  report:
    description: The path of the JSON verdict
    value: ${{ steps.run.outputs.report }}
runs:
  using: composite
  steps:
    - name: Install sfw-sandbox
      shell: bash
      env:
        ALLOW_USER_NAMESPACES: ${{ inputs.allow-user-namespaces }}
      run: '"$GITHUB_ACTION_PATH/scripts/action-install"'
    - name: Run in the sandbox
      id: run
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        SANDBOX_SCRIPT: ${{ inputs.run }}
        SANDBOX_OPTIONS: ${{ inputs.options }}
      run: '"$GITHUB_ACTION_PATH/scripts/action-run"'
