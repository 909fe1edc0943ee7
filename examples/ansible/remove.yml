- name: Destroy each guest, and release its claim
  hosts: guests
  connection: local
  gather_facts: false
  module_defaults:
    group/community.proxmox.proxmox:
      validate_certs: "{{ lookup('env', 'PROXMOX_VALIDATE_CERTS') or true }}"
  vars:
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
    ansible_pipelining: true
    placement_url: "{{ lookup('env', 'PLACEMENT_URL') or 'http://127.0.0.1:8778' }}"
    placement_token: "{{ lookup('env', 'PLACEMENT_TOKEN') }}"
    claim_url: "{{ placement_url.rstrip('/') }}/claims/{{ inventory_hostname | urlencode }}"
    vmid: "{{ found.json.placement.vmid }}"

  # As in claim.yml, `no_log` hides the token, and the next task tells the cause of a failure.
  tasks:
    - name: Read the claim
      ansible.builtin.uri:
        url: "{{ claim_url }}"
        headers: {Authorization: "Bearer {{ placement_token }}"}
      register: found
      check_mode: false
      failed_when: false
      no_log: true

    - name: Stop if it cannot be read
      when: found.status | default(0) not in [200, 404]
      ansible.builtin.fail:
        msg: "{{ found.json.errors[0].detail | default(found.msg) }}"

    - name: Remove the guest of a claim
      when: found.status == 200 and vmid is not none
      block:
        - name: Read the guest
          community.proxmox.proxmox_vm_info:
            vmid: "{{ vmid }}"
            config: current
          register: guest
          check_mode: false

        - name: Leave another guest with this VMID alone
          when: guest.proxmox_vms | rejectattr('config.name', 'eq', inventory_hostname) | list | length > 0
          ansible.builtin.fail:
            msg: "VMID {{ vmid }} is not named {{ inventory_hostname }}, so it stays as it is."

        - name: Stop it, and destroy it with its disks
          when: guest.proxmox_vms | length > 0
          community.proxmox.proxmox_kvm:
            vmid: "{{ vmid }}"
            state: absent
            force: true
            timeout: 300

    - name: Release the claim
      when: found.status == 200
      ansible.builtin.uri:
        url: "{{ claim_url }}"
        method: DELETE
        headers: {Authorization: "Bearer {{ placement_token }}"}
        status_code: [204]
      register: released
      changed_when: released.status | default(0) == 204
      failed_when: false
      no_log: true

    - name: Stop at a refusal
      when: released is not skipped and released.status | default(0) != 204
      ansible.builtin.fail:
        msg: "{{ released.json.errors[0].detail | default(released.msg) }}"
