- name: Claim a place for each guest
  hosts: guests
  connection: local
  gather_facts: false
  vars:
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
    ansible_pipelining: true
    placement_url: "{{ lookup('env', 'PLACEMENT_URL') or 'http://127.0.0.1:8778' }}"
    placement_token: "{{ lookup('env', 'PLACEMENT_TOKEN') }}"
    claim_url: "{{ placement_url.rstrip('/') }}/claims/{{ inventory_hostname | urlencode }}"
    basics:
      name: "{{ inventory_hostname }}"
      held: true  # A lapsed claim reads false, so it differs and is taken again.
      resources: {VCPU: "{{ cores }}", MEMORY_MB: "{{ memory_mb }}", DISK_GB: "{{ disk_gb }}"}
      ip_pool: "{{ ip_pool | default(none) }}"
    source: "{{ {'template': vm_template} if vm_template is defined else {} }}"
    request: "{{ basics | combine(source, claim_options | default({}), recursive=true) }}"
    # A claim reads as the request that made it, plus these two keys.
    standing: >-
      {{ found.json | default({}) | dict2items
         | rejectattr('key', 'in', ['placement', 'status']) | items2dict }}
    reply: "{{ found if put is skipped else put }}"

  # The calls have `no_log`, since -vvv would print their token. That hides their errors too, so
  # they never fail themselves, and the task after them tells the cause.
  tasks:
    - name: Read the claim
      ansible.builtin.uri:
        url: "{{ claim_url }}"
        headers: {Authorization: "Bearer {{ placement_token }}"}
      register: found
      check_mode: false
      failed_when: false
      no_log: true

    - name: Make, resize or retake it
      when: standing != request
      ansible.builtin.uri:
        url: "{{ claim_url }}?dry_run={{ ansible_check_mode | lower }}"
        method: PUT
        headers: {Authorization: "Bearer {{ placement_token }}"}
        body: "{{ request }}"
        body_format: json
        status_code: [200, 201]
      register: put
      check_mode: false
      changed_when: put.status | default(0) in [200, 201]
      failed_when: false
      no_log: true

    - name: Stop at a refusal
      when: reply.status | default(0) not in [200, 201]
      ansible.builtin.fail:
        msg: "{{ reply.json.errors[0].detail | default(reply.msg) }}"

    - name: Keep the placement for the tasks that build the guest
      ansible.builtin.set_fact:
        placement: "{{ reply.json.placement }}"

    - name: Show it
      ansible.builtin.debug:
        msg: "{{ placement.node }}, VMID {{ placement.vmid }}, {{ placement.ip_cidr }}"
