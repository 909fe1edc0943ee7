- name: Claim the places
  ansible.builtin.import_playbook: claim.yml

- name: Build each guest on its place
  hosts: guests
  connection: local
  gather_facts: false
  module_defaults:
    # The address and the token come from PROXMOX_HOST and the variables beside it.
    group/community.proxmox.proxmox:
      validate_certs: "{{ lookup('env', 'PROXMOX_VALIDATE_CERTS') or true }}"
  vars:
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
    ansible_pipelining: true
    boot_disk: "{{ vm_disk | default('scsi0') }}"
    mib: "{{ (memory_mb | string | human_to_bytes(default_unit='M')) // 1024**2 }}"
    gib: "{{ (disk_gb | string | human_to_bytes(default_unit='G')) // 1024**3 }}"
    address: >-
      {{ ['ip=' ~ placement.ip_cidr if placement.ip_cidr else 'ip=dhcp',
          'gw=' ~ placement.gateway if placement.gateway else ''] | select | join(',') }}
    config: "{{ guest.proxmox_vms[0].config }}"
    nic: "{{ config.net0 | default('') | split(',') }}"

  tasks:
    - name: Stop a check here, since a dry run holds no place to build on
      when: ansible_check_mode
      ansible.builtin.meta: end_host

    - name: Clone the template
      community.proxmox.proxmox_kvm:
        clone: "{{ placement.template_vmid | string }}"
        vmid: "{{ placement.template_vmid or undef('Set vm_template for this host.') }}"
        node: "{{ placement.template_node }}"
        newid: "{{ placement.vmid }}"
        name: "{{ inventory_hostname }}"
        target: "{{ placement.node }}"
        storage: "{{ placement.storage }}"
        full: true
        timeout: 1800

    # The module reports every update as a change, so the tasks below compare first.
    - name: Read the guest
      community.proxmox.proxmox_vm_info:
        vmid: "{{ placement.vmid }}"
        config: pending
      register: guest

    - name: Leave another guest with this VMID alone
      when: config.name | default('') != inventory_hostname
      ansible.builtin.fail:
        msg: "VMID {{ placement.vmid }} is not named {{ inventory_hostname }}, so it stays as it is."

    - name: Set its size and address
      when: >-
        config.cores | default(1) | int != cores | int or config.sockets | default(1) | int != 1
        or config.memory | default(512) | int != mib | int
        or config.ipconfig0 | default('') != address
      community.proxmox.proxmox_kvm:
        vmid: "{{ placement.vmid }}"
        node: "{{ guest.proxmox_vms[0].node }}"
        update: true
        cores: "{{ cores }}"
        sockets: 1
        memory: "{{ mib }}"
        ipconfig: {ipconfig0: "{{ address }}"}

    - name: Grow its disk
      when: config[boot_disk] | regex_search('(?<=size=)[\d.]+\w?') | human_to_bytes < gib | int * 1024**3
      community.proxmox.proxmox_disk:
        vmid: "{{ placement.vmid }}"
        disk: "{{ boot_disk }}"
        size: "{{ gib }}G"
        state: resized

    - name: Connect it to its IP pool's network
      when:
        - placement.bridge is not none
        - >-
          'bridge=' ~ placement.bridge not in nic
          or nic | select('match', 'tag=') | list != (['tag=' ~ placement.vlan] if placement.vlan else [])
      community.proxmox.proxmox_nic:
        vmid: "{{ placement.vmid }}"
        interface: net0
        bridge: "{{ placement.bridge }}"
        tag: "{{ placement.vlan or omit }}"
        firewall: "{{ 'firewall=1' in nic }}"

    - name: Start it
      community.proxmox.proxmox_kvm:
        vmid: "{{ placement.vmid }}"
        state: started
        timeout: 300
