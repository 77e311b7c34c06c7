apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: guests.example.planeguard.dev
spec:
  group: example.planeguard.dev
  scope: Namespaced
  names:
    kind: Guest
    plural: guests
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - name: Greeted by
          type: string
          jsonPath: .status.greet.by
      schema:
        openAPIV3Schema:
          type: object
          properties:
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
